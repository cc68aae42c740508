"""The host's solvers and a sweep's exact scores, against answers found another way."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import jax
import numpy as np
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from rljax import MDP, agents, envs, planning
from rljax.engine.exact import ending
from rljax.engine.exact.answers import Answers
from rljax.engine.exact.scoring import score
from rljax.engine.plan.design import Options, make_design
from rljax.engine.plan.groups import Stack, make_groups

DISCOUNTS = [0, 0.5, 0.99, 0.9999, 0.999999, 1]
KINDS = ["dense", "sparse", "periodic", "missing"]
TWO_STATES = MDP.from_outcomes([[[(1, 0, 1.45, 0)], [(1, 1, 1, 0)]], [[(1, 1, 1.45, 0)], [(1, 0, 2, 0)]]])
RIGHT, LEFT = 1, 3


def random_mdp(seed, kind, ends, states=12, actions=3):
    generator = np.random.default_rng(seed)
    shape = states, actions, states if kind == "dense" else 3
    successors = (
        np.broadcast_to(np.arange(states), shape) if kind == "dense" else generator.integers(states, size=shape)
    )
    if kind == "periodic":
        successors = successors // 3 * 3 + (np.arange(states)[:, None, None] + 1) % 3
    chances = generator.dirichlet(np.ones(shape[2]), shape[:2])
    terminated = np.broadcast_to(ends & (np.arange(shape[2]) == 0), shape)
    legal = generator.random(shape[:2]) < (0.5 if kind == "missing" else 1)
    legal[np.arange(states), generator.integers(actions, size=states)] = True
    return MDP.from_successors(successors, chances, generator.normal(size=shape), terminated, 0, legal)


def arrays(mdp):
    onward, rewards = references.dense(references.outcomes_of(mdp))
    return onward, rewards if mdp.legal is None else np.where(mdp.legal, rewards, -np.inf)


def random_policy(seed, mdp):
    weights = np.random.default_rng(seed).random((mdp.num_states, mdp.num_actions), np.float32)
    return weights if mdp.legal is None else weights * mdp.legal


def shares(weights):
    return weights / weights.sum(axis=-1, keepdims=True, dtype=float)


def group_of(worlds, agent="q-learning", discounts=(0.99,)):
    options = Options(100, None, None, True, False, None, False)
    (group,) = make_groups(make_design(worlds, agent, {"discount": list(discounts)}, None, 1, options))
    return group


def scores(group, policies, values=None, configs=None, size=64):
    """The scores of runs that ended with these policies, by default one for each configuration."""
    with ThreadPoolExecutor(2) as pool:
        answers = Stack(Answers(pool).of(group))
    padding = (0, 0), (0, group.envs[0].spec.num_states - len(policies[0])), (0, 0)
    policies, values = (np.pad(np.float32(x), padding) for x in (policies, policies if values is None else values))
    outputs = {"policy": policies, "values": values, "curve.greedy": policies[:, None]}
    outputs["column.diverged"] = np.zeros(len(policies), bool)
    return score(group, answers, np.arange(len(policies)) if configs is None else np.array(configs), outputs, size)


def regrets(world, discount, policies):
    return scores(group_of(world, discounts=[discount]), policies, configs=[0] * len(policies))["column.regret"]


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_random_mdps_are_solved_and_scored_as_by_linear_algebra(kind, ends):
    discounts = DISCOUNTS if ends else DISCOUNTS[:-1]
    for seed in range(3):
        mdp = random_mdp(seed, kind, ends)
        (onward, rewards), weights = arrays(mdp), random_policy(seed, mdp)
        group = group_of(envs.from_mdp(mdp), discounts=discounts)
        scored, listed = scores(group, [weights] * len(discounts)), []
        for number, discount in enumerate(discounts):
            best = references.best_values(onward, rewards, discount)
            v = references.policy_values(references.outcomes_of(mdp), shares(weights), discount)
            q, close = rewards + discount * onward @ best, {"rtol": 0, "atol": 1e-9 * np.abs(best).max()}
            solution = planning.solve(mdp, discount)
            assert_allclose(solution.q, q, **close)
            assert_array_equal(solution.policy.argmax(axis=1), q.argmax(axis=1))
            assert_allclose(planning.evaluate(mdp, shares(weights), discount).v, v, **close)
            assert_allclose(scored["column.regret"][number], best[0] - v[0], **close)
            graph = sparse.csr_array((onward * (rewards > -np.inf)[..., None]).sum(axis=1))
            errors = (weights - q)[sparse.csgraph.breadth_first_order(graph, 0)[0]]
            assert_allclose(scored["column.q_error"][number], np.sqrt(np.mean(errors[errors < np.inf] ** 2)), **close)
            listed.append(solution.policy)
        assert_array_equal(scored["curve.regret"][:, 0], scored["column.regret"])
        assert not scores(group, listed)["column.regret"].any()


def test_a_predicting_agent_is_judged_by_its_policys_values():
    mdp = random_mdp(0, "missing", True)
    agent = agents.TD(policy=shares(random_policy(0, mdp)))
    with ThreadPoolExecutor(2) as pool:
        answers = Answers(pool).of(group_of(envs.from_mdp(mdp), agent, DISCOUNTS))
    for answer, discount in zip(answers, DISCOUNTS, strict=True):
        v = references.policy_values(references.outcomes_of(mdp), agent.policy, discount)
        assert answer.counted[0]
        assert_allclose(answer.values[answer.counted], v[answer.counted], atol=1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_loops_and_traps_without_a_discount_equal_a_search_of_all_policies(seed):
    generator, shape, states = np.random.default_rng(seed), (5, 2, 2), np.arange(5)
    terminated = generator.random(shape) < 0.15
    reward = np.where(terminated, generator.integers(-2, 3, shape), -1.0 * (generator.random(shape) < 0.25))
    terminated[..., 1] |= terminated[..., 0]  # so that no action that goes on for certain gains
    chances = np.eye(2)[generator.integers(2, size=(*shape[:2], 2))].mean(axis=2)
    mdp = MDP.from_successors(generator.integers(5, size=shape), chances, reward, terminated)
    (onward, rewards), choices = arrays(mdp), np.array(list(itertools.product((0, 1), repeat=5)))
    values = np.array([references.total_rewards(onward[states, each], rewards[states, each]) for each in choices])
    best, solution = values.max(axis=0), planning.solve(mdp, 1)
    assert_allclose(solution.v, best, atol=1e-9)
    for listed in values[(solution.policy[states, choices] > 0).all(axis=1)]:
        assert_allclose(listed, best, atol=1e-9)
    assert_allclose(planning.evaluate(mdp, choices[seed % 32], 1).v, values[seed % 32], atol=1e-9)
    if best[0] > -np.inf:
        found, expected = regrets(envs.from_mdp(mdp), 1, np.eye(2)[choices]), best[0] - values[:, 0]
        assert_allclose(found, expected, atol=1e-9)
        assert_array_equal(found == 0, expected < 1e-9)


@pytest.mark.parametrize("discount", [0.99, 0.9999, 0.99999, 0.999999])
def test_swapping_beats_staying_near_discount_1(discount):
    value = (1 + 2 * discount) / (1 - discount) / (1 + discount)
    solution = planning.solve(TWO_STATES, discount)
    assert solution.start_value == pytest.approx(value, rel=1e-12)
    assert solution.policy.tolist() == [[0, 1], [0, 1]]
    for solver in (planning.value_iteration, planning.policy_iteration):
        found = solver(TWO_STATES, discount)
        right = found.start_value == pytest.approx(value, rel=1e-4) and found.policy.tolist() == [[0, 1], [0, 1]]
        assert found.converged == right
    found = planning.policy_evaluation(TWO_STATES, np.ones(2, int), discount)
    assert found.converged == (found.start_value == pytest.approx(value, rel=1e-4))


def test_a_loop_that_never_collects_is_not_listed():
    world = envs.gridworld(["S.G"])
    assert planning.solve(world, 1).policy[:2].tolist() == [[0, 1, 0, 0]] * 2
    wandering, waiting = np.ones((3, 4)), np.eye(4)[[RIGHT, LEFT, 0]]
    assert regrets(world, 1, [wandering, waiting]).tolist() == [0, 1]


@pytest.mark.parametrize(("step_reward", "discount"), [(0, 0.5), (-1, 0.5), (0, 1.0)])
def test_the_traced_solver_heads_for_a_goal_too_far_to_feel(step_reward, discount):
    found = planning.value_iteration(
        envs.gridworld(["S" + "." * 200 + "G"], step_reward=float(step_reward)).mdp(), discount
    )
    assert found.converged
    assert (found.policy[:-1, RIGHT] == 1).all()


@pytest.mark.parametrize("slip", [0, 0.2])
@pytest.mark.parametrize("discount", [0.5, 0.99])
@pytest.mark.parametrize("step_reward", [0, -1])
def test_a_goal_too_far_to_feel_still_tells_policies_apart(step_reward, discount, slip):
    world = envs.gridworld(["S" + "." * 2498 + "G"], step_reward=step_reward, slip=slip)
    direct = np.eye(4)[np.full(2500, RIGHT)]
    assert_array_equal(planning.solve(world, discount).policy[:-1], direct[:-1])
    hesitant = np.concatenate([np.ones((1, 4)), direct[1:]])
    assert (regrets(world, discount, [direct, hesitant, np.ones((2500, 4))]) > 0).tolist() == [False, True, True]


def test_a_policy_that_hardly_ever_ends_is_still_valued():
    size, back, on = 30, Fraction(15, 16), Fraction(1, 16)
    there = np.arange(size)[:, None, None] + np.array([-1, 1])
    mdp = MDP.from_successors(there.clip(0, size - 1), np.tile([back, on], (size, 1, 1)), -1, there == size)
    chain = [[back * (j == max(i - 1, 0)) + on * (j == i + 1) for j in range(size)] for i in range(size)]
    expected = references.exact_values(chain, [Fraction(-1)] * size)
    assert expected[0] < -1e30
    assert_allclose(planning.solve(mdp, 1).v, expected, rtol=1e-12)


@pytest.mark.parametrize("discount", [0.9, 0.999999])
def test_a_large_mdp_that_mixes_well(discount):
    generator, shape = np.random.default_rng(0), (5000, 2, 3)
    successors, chances = generator.integers(5000, size=shape), generator.dirichlet(np.ones(3), shape[:2])
    # Rewards are chosen so that the answer is known.
    v, loss = generator.normal(size=5000) + 1 / (1 - discount), np.eye(2)[generator.integers(2, size=5000)]
    reward = v[:, None, None] - loss[..., None] - discount * v[successors]
    solution = planning.solve(MDP.from_successors(successors, chances, reward), discount)
    assert_allclose(solution.v, v, rtol=1e-9, atol=1e-9)
    assert_array_equal(solution.policy, 1 - loss)
    one_reward = MDP.from_successors(successors, chances, np.arange(30_000).reshape(shape) // 6 == successors[0, 0, 0])
    v = planning.evaluate(one_reward, np.zeros(5000), discount).v
    backup = (chances * (one_reward.reward + discount * v[successors]))[:, 0].sum(axis=1)
    assert_allclose(v, backup, rtol=0, atol=1e-13 * v.max())


@pytest.mark.parametrize("discount", [0.99, 1])
def test_scores_do_not_depend_on_the_company_or_the_padding(discount):
    mazes = envs.random_mazes(6, 15, slip=0.2, step_reward=-0.01)
    policies = np.random.default_rng(0).random((6, 225, 4)) ** 8
    together = scores(group_of(mazes, discounts=[discount]), policies)
    for run in (0, 3, 5):
        alone = scores(group_of(mazes[run].padded(300 + run), discounts=[discount]), policies[run : run + 1], size=1)
        assert all(alone[name][0] == together[name][run] for name in ("column.regret", "column.q_error"))


def test_missing_actions_and_empty_policies():
    world = envs.from_mdp(MDP.from_outcomes([[[(1, 1, 0, False)]], [[(1, 1, 1, True)], [(1, 1, 2, True)]]]))
    policies = [[[1, 0], [0, 1]], [[1, 1], [0, 1]], [[1, 0], [0, 0]]]
    found = scores(group_of(world, discounts=[0.5]), policies, [[[1, 7], [-np.inf, 2]]] * 3, [0] * 3)
    assert_array_equal(found["column.regret"], [0, np.inf, np.nan])
    assert not found["column.q_error"].any()


@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_a_cliff_among_many_starts(discount):
    world = envs.gridworld(["SSSSSSS", "SSSCSSS", "SSSSSCG"], slip=0.2, step_reward=-1, cliff_reward=0.5 - discount)
    mdp, cell = world.mdp(), "".join(world.rows())
    onward, rewards = np.zeros((21, 4, 21)), np.zeros((21, 4))
    for state, action, (turn, chance) in itertools.product(range(21), range(4), [(0, 0.8), (1, 0.1), (3, 0.1)]):
        down, right = [(-1, 0), (0, 1), (1, 0), (0, -1)][(action + turn) % 4]
        there = np.clip(state // 7 + down, 0, 2) * 7 + np.clip(state % 7 + right, 0, 6)
        if cell[state] == "S":
            rewards[state, action] += chance * {"S": -1, "C": 0.5 - discount, "G": 1}[cell[there]]
            landings = [s for s in range(21) if cell[s] == "S" and (s == there or cell[there] == "C")]
            onward[state, action, landings] += chance / max(1, len(landings))
    best = references.best_values(onward, rewards, min(discount, 1 - 1e-12))
    v = np.linalg.solve(np.eye(21) - discount * onward.mean(axis=1), rewards.mean(axis=1))
    assert_allclose(planning.solve(world, discount).v, best, atol=1e-8)
    assert_allclose(planning.evaluate(world, np.full((21, 4), 0.25), discount).v, v, atol=1e-8)
    assert_allclose(regrets(world, discount, [np.ones((21, 4))]), (best - v).sum() / 18)
    assert_allclose(planning.value_iteration(mdp, discount).v, best, atol=1e-4)
    assert jax.jit(planning.reachable)(mdp).sum() == 18


def test_a_map_of_starts_with_a_cliff_fits_in_memory():
    world = envs.gridworld(["S" * 120] * 119 + ["C" + "S" * 118 + "G"])
    v = planning.solve(world).v
    assert v[0] == pytest.approx(0.99**237)
    assert regrets(world, 0.99, [np.ones((120 * 120, 4))])[0] > 0


def test_progress_counts_the_work_and_can_stop_it():
    group, counts = group_of(envs.random_mazes(3, 7), discounts=[0.9, 1]), []
    with ThreadPoolExecutor(2) as pool:
        answers = Answers(pool)
        for _ in range(2):
            answers.of(group, counts.append)
    assert sum(counts) == 12

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        planning.solve(group.envs[0], progress=stop)


@pytest.mark.filterwarnings("ignore:.*no goal")
def test_which_groups_can_never_end():
    shut_in = envs.gridworld(["S.C"], time_limit=None)
    assert ending.can_never_end(group_of(shut_in))
    assert ending.can_never_end(group_of(envs.from_mdp(TWO_STATES)))
    assert not ending.can_never_end(group_of(shut_in.replace(time_limit=9)))
    assert not ending.can_never_end(group_of([shut_in, envs.gridworld(["S.G"], time_limit=None)]))
