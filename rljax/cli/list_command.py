"""`rljax list`."""

import inspect
import textwrap
from typing import Annotated, Any

from typer import Argument

from rljax.cli import classes


def list_all(
    name: Annotated[str | None, Argument(help="An environment or agent whose settings to explain.")] = None,
) -> None:
    """List the environments and agents, and each one's settings with their defaults."""
    from rljax import agents, envs
    from rljax.base.errors import unknown

    makers: dict[str, Any] = {**envs.BUILT_IN, **agents.BUILT_IN}
    if name is not None:
        if classes.names_code(name):
            makers[name] = type(_subject(name))
        elif name not in makers and name.partition(":")[0] not in envs.LIBRARIES:
            raise unknown("environment or agent", name, makers)
        print(f"{name}: {_purpose(makers[name])}" if name in makers else name)
        for setting, meaning in _settings(name).items():
            print(f"  {setting:32} {meaning}".rstrip())
        return
    for title, names in (("Environments", envs.BUILT_IN), ("Agents", agents.BUILT_IN)):
        print(title)
        for each in names:
            print(f"  {each}: {_purpose(makers[each])}")
            print(textwrap.fill(" ".join(_settings(each)), 110, initial_indent=" " * 6, subsequent_indent=" " * 6))
        print()
    print("--env also takes a map file, a transition table as CSV, a folder of them, and LIBRARY:ID,")
    print(f"where the library is one of {', '.join(envs.LIBRARIES)}.")
    print("--env and --agent also take your own class, as file.py:Name or package.module:Name.")
    print("`rljax list NAME` explains the settings of one.")


def _purpose(maker: Any) -> str:
    return (inspect.getdoc(maker) or "").partition("\n")[0]


def _subject(name: str) -> Any:
    from rljax import Agent, Env, agents, envs

    if classes.names_code(name):
        return classes.instance(name, Agent, Env)
    return agents.make(name) if name in agents.BUILT_IN else envs.make(name)


def _settings(name: str) -> dict[str, str]:
    """What each setting means, by NAME=DEFAULT."""
    from rljax import Env, envs
    from rljax.settings import code_fields, declared, shown

    subject = _subject(name)
    prefix = "env." * isinstance(subject, Env)
    found = {f"env.{key}={value}": "shapes the world" for key, value in envs.layout_options(name).items()}
    for key, field in (declared(subject) | code_fields(subject)).items():
        value = shown(subject, key)
        text = f"{value:g}" if isinstance(value, float) else str(value).lower()
        found[f"{prefix}{key}={text}"] = field.metadata.get("doc", "")
    return found
