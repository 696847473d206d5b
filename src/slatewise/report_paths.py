"""Default paths for reports, chosen so that a new report never destroys a different one."""

import filecmp
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from slatewise.files import replacing

EVALUATION_FILE = "evaluation.html"


def find_free_path(path: Path, is_replaceable: Callable[[Path], bool]) -> Path:
    """The first of `NAME`, `NAME-2`, `NAME-3`, ... that does not exist or may be replaced."""
    numbered = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(each for each in numbered if not each.exists() or is_replaceable(each))


def store_evaluation_report(report: Path, model_directory: Path, from_log: bool) -> Path:
    """Copy `report` into the model's directory, and return its path there.

    `evaluation.html` is the latest report from a log, or the first from an environment until
    there is one. Every other report has a numbered file.
    """
    latest = model_directory / EVALUATION_FILE
    if not from_log:
        if not latest.exists():
            _copy_atomically(report, latest)
        return _copy_to_free_path(report, model_directory / "evaluation-env.html")
    if latest.exists():
        others = [report, *model_directory.glob("evaluation-*.html")]
        if not any(filecmp.cmp(latest, other, shallow=False) for other in others):
            _copy_to_free_path(latest, model_directory / "evaluation-earlier.html")
    _copy_atomically(report, latest)
    return latest


def _copy_to_free_path(source: Path, path: Path) -> Path:
    path = find_free_path(path, lambda existing: filecmp.cmp(source, existing, shallow=False))
    _copy_atomically(source, path)
    return path


def _copy_atomically(source: Path, destination: Path) -> None:
    with replacing(destination) as temporary_path:
        shutil.copyfile(source, temporary_path)
