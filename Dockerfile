# The server, with PostgreSQL's driver. docs/deployment.md says how to run it.
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[postgres]" \
    && useradd --create-home --uid 10001 slatewise \
    && install --directory --owner slatewise --mode 700 /data

USER 10001
ENV SLATEWISE_STORE=/data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/v1/health')"]
ENTRYPOINT ["slatewise", "serve", "--host", "0.0.0.0"]
