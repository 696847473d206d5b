"""An argument of the wrong type is refused by name, before any work is done."""

import pytest

import slatewise


@pytest.mark.parametrize(
    "options",
    [{"pause": "5"}, {"shown": 3}, {"user_features": 3}, {"columns": [1]}, {"time_format": 3}],
)
def test_fit_log_option_of_the_wrong_type_raises(options):
    with pytest.raises(slatewise.InputError, match=next(iter(options))):
        slatewise.fit("log.csv", **options)


@pytest.mark.parametrize("name", ["out", "progress"])
def test_train_option_of_the_wrong_type_raises(name):
    with pytest.raises(slatewise.InputError, match=f"{name} must be"):
        slatewise.train("lowrank", **{name: 3})


@pytest.mark.parametrize("function", [slatewise.load, slatewise.Agent(1, 1, 1).save])
def test_model_path_none_raises(function):
    with pytest.raises(slatewise.InputError, match="must be a path"):
        function(None)


def test_catalogue_index_as_text_raises():
    with pytest.raises(slatewise.InputError, match="index must be True or False"):
        slatewise.Agent(1, 1, 1).catalogue([[0.0]], index="false")
