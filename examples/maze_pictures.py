"""The lecture's three views of an agent in a maze: its policy, its values and its model."""

import numpy as np
from matplotlib.figure import Figure

import rljax
from rljax import agents, envs, planning, plots

maze = envs.make("maze")
trained = rljax.sweep(maze, agents.DynaQ(discount=1, step_size=0.5), episodes=40).agent(0)
model = trained.model.mdp()

figure = Figure((19, 5.5), layout="constrained")
policy, values, rewards = figure.subplots(1, 3)
plots.grid(maze, policy=trained.q.argmax(axis=1), title="Policy", axes=policy)
plots.grid(maze, values=trained.q.max(axis=1), title="Values", axes=values)
expected = np.mean((model.probability * model.reward).sum(axis=2), axis=1, where=model.legal)
plots.grid(maze, values=expected, title="Model: the reward of a step", axes=rewards)
figure.savefig("maze_pictures.png", dpi=80)
print(f"Solved exactly, the learned model says that the start is worth {planning.solve(model, 1).start_value:g}")
