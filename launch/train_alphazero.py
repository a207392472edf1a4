"""AlphaZero on tic-tac-toe. It needs the extra [pgx].

Every flag of `mava-like train` works, and overrides the values below.
"""

import mava_like

if __name__ == "__main__":
    mava_like.run_script(
        mava_like.train, system="alphazero", env="pgx/tic_tac_toe", max_steps=300_000
    )
