"""Four figures of Sutton and Barto's book (2nd edition), each from one sweep."""

import numpy as np
from matplotlib.figure import Figure

import rljax
from rljax import agents, plots

figure = Figure((13, 10), layout="constrained")
walk, cliff, bias, dyna = figure.subplots(2, 2).flat

start = {"initial_value": 0.5, "discount": 1}
learners = [agents.TD(step_size=size, **start) for size in (0.05, 0.1, 0.15)]
learners += [agents.MonteCarlo(step_size=size, **start) for size in (0.01, 0.02, 0.04)]
plots.curves(rljax.sweep("random-walk", learners, seeds=1000, episodes=100), axes=walk)
walk.set_title("Example 6.2: TD against Monte Carlo on the random walk")

vary = {"step_size": np.linspace(0.1, 1, 10), "discount": 1}
result = rljax.sweep(
    "cliff-walking", ["sarsa", "q-learning", "expected-sarsa"], vary=vary, seeds=100, episodes=100, exact=False
)
plots.sensitivity(result, "step_size", metric="mean_return", axes=cliff)
cliff.set_title("Figure 6.3: the first 100 episodes on the cliff")

# An episode of two steps went left.
result = rljax.sweep("maximization-bias", ["q-learning", "double-q"], vary={"discount": 1}, seeds=4000, episodes=100)
for name, runs in result.runs.groupby("agent").groups.items():
    bias.plot(result.curve_x, 100 * (result.curves["length"][runs] - 1).mean(axis=0), label=name)
bias.set(title="Example 6.7: maximization bias", xlabel="episodes", ylabel="% left from A", ylim=(0, 100))
bias.legend()

vary = {"planning_steps": [0, 5, 50], "discount": 0.95}
plots.curves(
    rljax.sweep("dyna-maze", "dyna-q", vary=vary, seeds=400, episodes=50, exact=False), curve="length", axes=dyna
)
dyna.set(title="Example 8.1: planning in the Dyna maze", ylim=(0, 900))

figure.savefig("book_figures.png", dpi=100)
