import ast
import dataclasses
import json
import linecache
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import optax
import pytest

from rljax import agents, envs, td
from rljax.engine.plan import description
from rljax.engine.plan.design import Options, make_design
from rljax.results.sameness import difference, is_taken_on_trust

SWEEP = {"env": "lecture-grid", "agent": "sarsa", "seeds": 2, "steps": 200, "progress": False}
OPTIONS = Options(100, None, None, True, False, None, True)

LEARNER = """
import jax, jax.numpy as jnp, numpy as np, rljax
import helping
from rljax import agents, td
LIMIT, WEIGHTS, SIDES = 5.0, np.ones(2000), {"left", "right", "up"}

def scaled(by):
    return lambda x: x * by

halved, doubled = scaled(0.5), (lambda x: x + x)

@jax.jit
def clipped(x, low=-3.0):
    return jnp.clip(x, low, LIMIT)

class Mine(agents.QLearning):
    GAIN = 1.5

    def update(self, key, state, t, step):
        error = td.q_learning_error(state.q, t, self.discount)  # a comment
        change = self.late(step) * helping.soft(doubled(halved(clipped(error)))) * jnp.asarray(WEIGHTS)[1000]
        return agents.QTable(td.nudge(state.q, t.obs, t.action, by=change * len(SIDES))), {}

    def late(self, step):
        return jnp.where(step > 10**9, 0.25, self.GAIN)

agent, env = Mine(), "lecture-grid"
"""
HELPING = "import jax.numpy as jnp\nUNUSED = 1\ndef soft(x):\n    return jnp.tanh(x)\n"
NETWORK = """
import flax.linen as nn, optax
from rljax import agents
clip = 1.0

class Net(nn.Module):
    width: int = 3

    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(nn.relu(nn.Dense(self.width)(x)))

agent = agents.DQN(network=Net(), optimizer=lambda lr, c=clip: optax.chain(optax.clip(c), optax.sgd(lr)), capacity=64)
env = "lecture-grid"
"""
WORLD = """
import os, jax.numpy as jnp, rljax

class Line(rljax.Env):
    pay: tuple = (1.0, 2.0)

    @property
    def spec(self):
        return rljax.Spec(num_actions=2, num_states=8, obs_dtype="int32")

    def reset(self, key):
        return 0, 0

    def step(self, key, state, action):
        state = jnp.minimum(state + action, 7)
        return state, (state, self.pay[0] * float(os.environ.get("RLJAX_TEST_PAY", 1)), state == 7)

agent, env = "sarsa", Line()
"""


def specification(env, agent, options=OPTIONS, vary=None):
    return json.loads(json.dumps(description.specification(make_design(env, agent, vary, None, 1, options))))


@pytest.fixture
def described(tmp_path, monkeypatch):
    """The specification of the `env` and `agent` of a script, which has a new name and place each time."""

    def run(name, text):
        path, module = tmp_path / f"{len(os.listdir(tmp_path))}.py", types.ModuleType(name)
        path.write_text(text)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(text, str(path), "exec"), vars(module))
        return module

    def describe(text, old="", new="", traced=True):
        assert old in text + HELPING
        run("helping", HELPING.replace(old, new))
        script = run(f"script{len(os.listdir(tmp_path))}", text.replace(old, new))
        if traced:
            return specification(script.env, script.agent)
        with monkeypatch.context() as patch:
            patch.setattr("rljax.engine.plan.tracing.traces", lambda *_: ())
            return specification(script.env, script.agent)

    return describe


@pytest.mark.parametrize(
    ("text", "old", "new", "named"),
    [
        (LEARNER, "5.0", "6.0", "Mine.*update"),
        (LEARNER, "low=-3.0", "low=-2.0", "update"),
        (LEARNER, "scaled(0.5)", "scaled(0.6)", "update"),
        (LEARNER, "x + x", "x * x", "update"),
        (LEARNER, "np.ones(2000)", "1 + np.eye(2000)[1000]", "update"),
        (LEARNER, "1.5", "2.5", "GAIN"),
        (LEARNER, "0.25", "0.75", "late"),
        (LEARNER, "tanh", "sin", "update"),
        (LEARNER, "agents.QLearning", "agents.Sarsa", "base class"),
        (NETWORK, "clip = 1.0", "clip = 2.0", "dqn.*optimizer"),
        (NETWORK, "nn.relu", "nn.tanh", "network"),
        (WORLD, "(1.0, 2.0)", "(3.0, 2.0)", "Line.*pay"),
        (WORLD, "state + action", "state - action", "world Line.*step"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_the_source_alone_shows_an_edit(described, text, old, new, named):
    text = text.replace('float(os.environ.get("RLJAX_TEST_PAY", 1))', "1")
    before, after = described(text, traced=False), described(text, old, new, traced=False)
    assert re.search(named, difference(before, after))


@pytest.mark.parametrize(
    ("old", "new"), [("a comment", "another\n"), ("change", "amount"), ("UNUSED = 1", "UNUSED = 2"), ("", "")]
)
def test_the_source_alone_outlives_what_is_cosmetic(described, old, new):
    assert described(LEARNER, traced=False) == described(LEARNER, old, new, traced=False)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are new in Python 3.15")
@pytest.mark.parametrize(
    ("statement", "call"), [("import helping", "helping.soft"), ("from helping import soft", "soft")]
)
def test_a_lazy_import_counts_as_what_it_stands_for(described, statement, call):
    eager = LEARNER.replace("import helping", statement).replace("helping.soft", call)
    lazy = eager.replace(statement, f"lazy {statement}")
    assert described(lazy, traced=False) == described(eager, traced=False)
    assert "update" in difference(described(lazy, traced=False), described(lazy, "tanh", "sin", traced=False))


def test_an_import_inside_a_method_is_followed_alike_on_every_python(described):
    text = LEARNER.replace("import helping\n", "").replace("        error =", "        import helping\n        error =")
    before = described(text, traced=False)
    assert "update" in difference(before, described(text, "tanh", "sin", traced=False))
    assert before["code"]["agents"][0]["source"]["update"].startswith("5ca1353fa5fa")  # stored folders hold this


def test_traces_accept_only_what_computes_the_same(described):
    before, grown = described(LEARNER), LEARNER.replace("    GAIN", "    boost: float = 1.0\n    GAIN")
    assert difference(before, described(grown, "by=change", "by=self.boost * change")) is None
    assert "boost" in difference(before, described(grown, "Mine()", "Mine(boost=2.0)"))
    assert "late" in difference(before, described(LEARNER, "10**9", "10**9 + 1"))
    assert "update" in difference(before, described(grown, "by=change", "by=self.boost + change"))


def test_traces_see_what_no_source_shows(described, monkeypatch):
    before = described(WORLD)
    assert difference(before, described(WORLD, "def reset", "# moved\n    def reset")) is None
    monkeypatch.setenv("RLJAX_TEST_PAY", "2")
    after = described(WORLD)
    assert "step computes something else" in difference(before, after)
    after["code"]["tools"] = "another JAX"
    assert "os.environ" in difference(before, after)


def test_arrays_inside_a_field_count(described):
    text = WORLD.replace("tuple = (1.0, 2.0)", "Pay = Pay(jnp.ones(2))").replace("pay[0]", "pay.each[action]")
    text = text.replace("class Line", "import typing\nclass Pay(typing.NamedTuple):\n    each: object\nclass Line")
    assert "pay" in difference(described(text), described(text, "jnp.ones", "jnp.zeros"))


def test_a_new_release_may_trace_the_same_source_otherwise(described):
    before, after = described(LEARNER), described(LEARNER)
    after["code"]["tools"] = after["code"]["agents"][0]["traced"]["update"] = "rearranged"
    assert difference(before, after) is None


def test_a_notebook_gives_the_same_source_as_a_script(described, monkeypatch):
    script, cell = described(LEARNER, traced=False), {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, "<cell>", (len(LEARNER), None, LEARNER.splitlines(keepends=True), "<cell>"))
    for statement in ast.parse(LEARNER).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), cell)
    [entry] = specification(cell["env"], cell["agent"])["code"]["agents"]
    assert entry["source"] == script["code"]["agents"][0]["source"]


def test_a_file_edited_after_it_was_loaded_does_not_pass_for_the_edit(described, tmp_path):
    edited, path, script = LEARNER.replace("0.25", "0.75"), tmp_path / "stale.py", {"__name__": "stale"}
    after = described(edited, traced=False)
    path.write_text(edited)
    exec(compile(LEARNER, str(path), "exec"), script)
    linecache.clearcache()
    assert "late" in difference(specification(script["env"], script["agent"]), after)


def test_patches_of_rljax_are_own_code(monkeypatch):
    before, update, error = specification("lecture-grid", "q-learning"), agents.QLearning.update, td.q_learning_error
    built_in = make_design(list(envs.BUILT_IN), "ppo", None, None, 1, OPTIONS)
    built_in = dataclasses.replace(built_in, agents=list(map(agents.make, agents.BUILT_IN)))
    assert description.outline(built_in)["code"] == {"agents": [], "envs": [], "patches": {}}
    with monkeypatch.context() as patch:
        patch.setattr(agents.QLearning, "update", lambda self, key, state, t, step: update(self, key, state, t, 0))
        assert "update" in difference(before, specification("lecture-grid", "q-learning"))
        patch.setattr(agents.QLearning, "update", agents.ExpectedSarsa.update)
        assert "update" in difference(before, specification("lecture-grid", "q-learning"))
    monkeypatch.setattr(td, "q_learning_error", lambda *given: 2 * error(*given))
    assert "td.q_learning_error" in difference(before, specification("lecture-grid", "q-learning"))


@pytest.mark.slow
def test_new_processes_agree(tmp_path):
    (tmp_path / "helping.py").write_text(HELPING)
    show = "from tests.test_fingerprints import specification\nprint(specification(env, agent))"
    for name in "12":
        (tmp_path / f"{name}.py").write_text(f"{LEARNER}\n{NETWORK.replace('agent = ', 'agent = agent, ')}\n{show}")
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    first, second = (
        subprocess.check_output([sys.executable, tmp_path / f"{seed}.py"], env=variables | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second and b"traced" in first


def test_the_specification_can_grow():
    @dataclasses.dataclass(frozen=True)
    class Later(Options):
        eval_curve: bool = False

    before = specification("random-walk", "q-learning")
    del before["agents"][0]["settings"]["epsilon"], before["envs"][0]["spec"]["obs_shape"]
    later = Later(*dataclasses.astuple(OPTIONS))
    assert difference(before, specification("random-walk", "q-learning", later)) is None
    assert "epsilon" in difference(before, specification("random-walk", agents.QLearning(epsilon=0.5)))
    curved = specification("random-walk", "q-learning", dataclasses.replace(later, eval_curve=True))
    assert "eval_curve" in difference(before, curved)


def test_a_derived_field_leaves_a_world_what_it_was():
    world = envs.make("random-walk")
    members = {"__module__": type(world).__module__, "__annotations__": {"sums": object}, "sums": None}
    later = type("FiniteEnv", (type(world),), members)(**vars(world), sums=np.ones(3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(description._DEFINING, type(later), description._DEFINING[type(world)])
        assert specification(later, "sarsa") == specification(world, "sarsa")


def test_older_folders_resume_and_say_when_they_take_code_on_trust(described):
    def as_older(specification):
        return {key: value for key, value in specification.items() if key != "code"}

    with_library = specification("lecture-grid", agents.DQN(optimizer=optax.sgd, capacity=64))
    assert difference(as_older(with_library), with_library) is None
    own = described(LEARNER, traced=False)
    assert difference(as_older(own), own) is None
    assert is_taken_on_trust(as_older(own), own) and not is_taken_on_trust(as_older(with_library), with_library)
