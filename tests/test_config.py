import pytest

from wheelyard.config.project import Project
from wheelyard.errors import InputError

from support.projects import write


def load(folder, text):
    return Project(write(folder, {"wheelyard.toml": text}))


@pytest.mark.parametrize(
    "typed",
    [
        'python = 3.10\ngpu_archs = 9.0\nenv.MAX_JOBS = 4\nconfig_settings.cmake.build-type = "Release"',
        '\ufeffPython = [3.10]\r\nGPU-Archs = "9.0"\r\n'
        '[env]\r\nMAX_JOBS = "4"\r\n[config-settings.cmake]\r\nbuild-type = "Release"',
        '[tool.wheelyard]\npython = "3.10"\ngpu-archs = [9.0]\n'
        'env = {MAX_JOBS = 4}\nconfig-settings."cmake.build-type" = "Release"',
    ],
)
def test_config_as_people_type_it(tmp_path, typed):
    config = load(tmp_path, typed).config
    assert (config.python, config.gpu_archs, config.env) == (("3.10",), ("9.0",), {"MAX_JOBS": "4"})
    assert config.config_settings == {"cmake.build-type": "Release"}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ('acelerators = "cpu"', "(?s)`acelerators` is not a known key.*Did you mean 'accelerators'"),
        ('repair.exlude = "a"', "(?s)`repair.exlude` is not a known key.*Did you mean 'exclude'"),
        ('[[overrides]]\nsmoke = "a"', r"`overrides\[0\].select` is missing"),
        ('gpu-archs = "8.0"\ngpu_archs = "9.0"', "set twice"),
        ('env = "A=1"', "`env` must be a table"),
        ('torch-pin = "exct"', "Did you mean 'exact'"),
        ("python = [", "not valid TOML"),
        ('python =\u00a0"3.12"', "no-break space"),
        ("python = \u201c3.12\u201d", "left double quotation mark"),
        ('python = "3.12"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_mistakes_name_the_file_and_the_key(tmp_path, typed, message):
    with pytest.raises(InputError, match=message) as caught:
        load(tmp_path, typed)
    assert "wheelyard.toml" in str(caught.value)


def test_overrides_merge_tables_and_replace_the_rest(tmp_path):
    project = load(
        tmp_path,
        """
        env = {A = "1", B = "1"}
        patches = ["a", "b"]
        [[overrides]]
        select = "*-cu13*"
        env.B = "2"
        patches = []
        """,
    )
    changed, plain = project.settings_for("cp311-cu130-linux_x86_64"), project.settings_for("cp311-cpu-linux_x86_64")
    assert (changed.env, changed.patches) == ({"A": "1", "B": "2"}, ())
    assert (plain.env, plain.patches) == ({"A": "1", "B": "1"}, ("a", "b"))


def test_two_configs_are_ambiguous(tmp_path):
    write(tmp_path, {"pyproject.toml": '[tool.wheelyard]\npython = "3.11"'})
    with pytest.raises(InputError, match="both hold a config"):
        load(tmp_path, 'python = "3.12"')
    assert Project(tmp_path, tmp_path / "wheelyard.toml").config.python == ("3.12",)


def test_an_override_that_selects_nothing_at_all_is_a_mistake(cli, tmp_path):
    write(tmp_path, {"wheelyard.toml": '[[overrides]]\nselect = ""\nsmoke = "true"'})
    cli("matrix", tmp_path).fails(2, "is empty")


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (
            {"setup.py": "ext = Extension(name='my.pkg._C')\nsetuptools.setup(name='My.Pkg', ext_modules=[ext])"},
            "my-pkg",
        ),
        ({"setup.py": "NAME = 'a_b'\nsetup(name=NAME)"}, "a-b"),
        ({"setup.py": "setup()", "setup.cfg": "[metadata]\r\nname = c\r\n"}, "c"),
        ({"pyproject.toml": "tool.poetry.name = 'd'"}, "d"),
        ({"setup.py": "setup(name=os.getenv('NAME', 'e'))"}, None),
    ],
)
def test_the_name_is_read_and_never_guessed(tmp_path, files, name):
    from wheelyard.config.project import Project

    assert Project(write(tmp_path, files)).stated_name == name
