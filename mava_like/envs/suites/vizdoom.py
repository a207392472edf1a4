"""ViZDoom scenarios, as 128x72 RGB images with four frames to a step."""

import os
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mava_like.errors import UsageError, import_extra, suggestion

_SCREEN, _IMAGE = (120, 160), (72, 128)


class Doom(gymnasium.Env):
    """An action presses one of the scenario's buttons, or none.

    The health gathering scenarios follow Beeching et al. (2019), as published scores do: 0.01 for
    each frame alive, 1 for each health pack, screen flashes, and a button to move backwards.

    Args:
        scenario: The name of one of ViZDoom's, or the path of a .cfg file.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 9}  # noqa: RUF012

    def __init__(self, scenario: str, frame_skip: int = 4, render_mode: str | None = None) -> None:
        vizdoom = import_extra("vizdoom", "vizdoom")
        self.render_mode = render_mode
        self._frame_skip = frame_skip
        self._health_variable = vizdoom.GameVariable.HEALTH
        game = self._game = vizdoom.DoomGame()
        game.load_config(str(_config(scenario, Path(vizdoom.scenarios_path))))
        game.set_window_visible(False)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        # Or each copy would write its settings into the working directory.
        game.set_doom_config_path(os.devnull)
        self._pays_for_health = scenario.startswith("health_gathering")
        if self._pays_for_health:
            game.set_living_reward(0.01)
            game.set_death_penalty(0)
            game.set_render_screen_flashes(True)
            game.add_available_button(vizdoom.Button.MOVE_BACKWARD)
        buttons = game.get_available_buttons_size()
        self._presses = np.eye(buttons + 1)[:, 1:].tolist()
        self.action_space = spaces.Discrete(buttons + 1)
        self.observation_space = spaces.Box(0, 255, (*_IMAGE, 3), np.uint8)
        rows, columns = (np.arange(n) * old // n for n, old in zip(_IMAGE, _SCREEN, strict=True))
        self._nearest = np.arange(np.prod(_SCREEN) * 3).reshape(*_SCREEN, 3)[rows][:, columns]
        self._screen = np.zeros((*_SCREEN, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if not self._game.is_running():
            self._start()
        self._game.set_seed(int(self.np_random.integers(2**31)))
        self._game.new_episode()
        self._health = self._game.get_game_variable(self._health_variable)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        game = self._game
        reward = game.make_action(self._presses[action], self._frame_skip)
        ended = game.is_episode_finished()
        before, self._health = self._health, game.get_game_variable(self._health_variable)
        reward += self._pays_for_health and not ended and self._health > before
        truncated = ended and game.is_episode_timeout_reached()
        return self._observe(), reward, ended and not truncated, truncated, {}

    def render(self) -> Any:
        return self._screen

    def close(self) -> None:
        self._game.close()

    def _start(self) -> None:
        """The engine makes a folder where it starts."""
        here = os.getcwd()
        with tempfile.TemporaryDirectory() as elsewhere:
            os.chdir(elsewhere)
            try:
                self._game.init()
            finally:
                os.chdir(here)

    def _observe(self) -> np.ndarray:
        # An ended episode has no screen, so the last one stands in.
        if (state := self._game.get_state()) is not None:
            self._screen = state.screen_buffer
        return self._screen.take(self._nearest, mode="clip")


def _config(scenario: str, folder: Path) -> Path:
    path = Path(scenario).expanduser() if scenario.endswith(".cfg") else folder / f"{scenario}.cfg"
    if not path.is_file():
        known = [each.stem for each in folder.glob("*.cfg")]
        raise UsageError(f"--env: ViZDoom has no '{scenario}'.{suggestion(scenario, known)}")
    return path.absolute()
