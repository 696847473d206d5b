import shutil
from pathlib import Path

from slatewise.report_paths import store_evaluation_report


def test_store_evaluation_report_keeps_each_distinct_report_once(tmp_path):
    model, report = tmp_path / "model", tmp_path / "report.html"
    for text in ("env A", "log A", "env B", "env A", "log B", "log B", "log A", "log C"):
        report.write_text(text)
        assert store_evaluation_report(report, model, text.startswith("log")).read_text() == text
    assert {path.name: path.read_text() for path in model.iterdir()} == {
        "evaluation.html": "log C",
        "evaluation-earlier.html": "log A",
        "evaluation-earlier-2.html": "log B",
        "evaluation-env.html": "env A",
        "evaluation-env-2.html": "env B",
    }


def test_evaluate_env_keeps_the_log_report(command, tmp_path):
    shutil.copytree(Path(__file__).parent / "formats" / "model-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "evaluation.html").write_text("from a log")
    result = command("evaluate", tmp_path, "--env", "lowrank?items=6", "--visits", 4, "--json").json
    assert "Return per visit" in Path(result["report"]).read_text(encoding="utf-8")
    assert (tmp_path / "evaluation.html").read_text() == "from a log"
