"""
Monitoring a pump
=================

Watch a simulated pump whose bearing heats up and whose flow meter then freezes. Writes pump.csv and pump.html.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.signal import lfilter

from bayesad import Monitor
from bayesad.reports import plot_chart, plot_sensor

rng = np.random.default_rng(0)
times = pd.date_range("2025-03-01", periods=144 * 20, freq="10min")
demand = 10 * np.sin(2 * np.pi * np.arange(len(times)) / 144)
wander = lfilter([1], [1, -0.8], rng.normal(size=(len(times), 3)), axis=0)
pump = pd.DataFrame(
    {"flow": 80 + demand + wander[:, 0], "power": 40 + 0.5 * demand + wander[:, 1], "bearing": 55 + wander[:, 2]}, times
)
pump.loc["2025-03-17 08:00":"2025-03-17 20:00", "bearing"] += np.linspace(3, 12, 73)
pump.loc["2025-03-19 06:00":"2025-03-19 12:00", "flow"] = pump.loc["2025-03-19 06:00", "flow"]
pump.round(2).to_csv("pump.csv", index_label="time")

monitor = Monitor(alpha=0.001).fit(pump[:"2025-03-14"])
watched = monitor.run(pump["2025-03-15":])
print(watched)
watched.report("pump.html")

# In production, rows come one at a time, and the state is saved between runs.
print(monitor.update(pump.loc["2025-03-15 00:00"]))
monitor.save("pump.bayesad")

_, axes = pyplot.subplots(3, figsize=(9, 7), layout="constrained")
plot_chart(watched, "p_value", ax=axes[0])
plot_sensor(watched, "bearing", ax=axes[1])
plot_sensor(watched, "flow", ax=axes[2])
