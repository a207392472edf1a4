"""SBX's SAC, which has Stable-Baselines3's interface."""

import sbx
from run_stable_baselines3 import train

if __name__ == "__main__":
    train(sbx)
