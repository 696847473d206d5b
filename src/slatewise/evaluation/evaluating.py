"""`slatewise.evaluate`: how good a model is, on an environment or by a log."""

from pathlib import Path
from typing import Any

from slatewise import inputs
from slatewise.agent import Agent
from slatewise.errors import InputError
from slatewise.evaluation.comparison import VISITS, compare
from slatewise.logs.options import LogOptions
from slatewise.saving import load


def evaluate(
    model: Agent | str | Path,
    env: Any = None,
    log: Any = None,
    *,
    visits: int = VISITS,
    seed: int = 0,
    out: str | Path | None = None,
    **log_options: Any,
) -> dict[str, Any]:
    """Score an agent or a saved model. The result is what `slatewise evaluate --json` prints.

    With `env`, it plays `visits` new users. With `log` (a path, or a Polars or pandas frame), it
    estimates what the model would have earned. With `out`, it writes a page to that file.
    """
    options, seed = LogOptions.from_keywords(log_options), inputs.whole("seed", seed, 0)
    if (env is None) == (log is None):
        raise InputError("give either --env or --log")
    if env is not None and any(log_options.get(n, d) != d for n, d in vars(LogOptions()).items()):
        raise InputError("the log options go with --log, not with --env")
    if out is not None and inputs.validate_path("out", out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}; the report is a page, so its name must end in .html")
    agent = model if isinstance(model, Agent) else load(model)
    if env is not None:
        return _on_environment(agent, env, visits, seed, out)
    if not agent.policy.fitted:
        raise InputError("the model has learned nothing yet, so a log has nothing to judge")
    return _by_log(agent, log, options, seed, out)


def _on_environment(agent: Agent, env: Any, visits: int, seed: int, out: Any) -> dict[str, Any]:
    comparison = compare(agent, env, visits, seed)
    if out is not None:
        from slatewise.evaluation.training_page import write_training_page

        title = env if isinstance(env, str) else "The model on your environment"
        write_training_page(out, title, [], comparison.returns)
    return comparison.summary()


def _by_log(agent: Agent, source: Any, options: LogOptions, seed: int, out: Any) -> dict[str, Any]:
    from slatewise.evaluation.judging import judge
    from slatewise.logs.encoder import encoder_of
    from slatewise.logs.experience import check_features
    from slatewise.logs.fingerprints import find_served_rows, fitted_rows
    from slatewise.logs.model_hints import build_hints
    from slatewise.logs.reading import read_log
    from slatewise.logs.reward_outliers import mask_reward_outliers

    encoder = encoder_of(agent)
    log = read_log(source, options, hints=build_hints(encoder))
    check_features(encoder, log)
    is_learned = fitted_rows(encoder, log) | find_served_rows(agent.served_time_span, log)
    result = judge(agent, mask_reward_outliers(log)[0], ~is_learned, seed)
    if out is not None:
        from slatewise.evaluation.log_page import write_log_page

        name = Path(source).name if isinstance(source, str | Path) else "your log"
        write_log_page(out, f"The model, judged by {name}", result, agent.notes.get("fit"))
    return result
