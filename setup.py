from setuptools import find_packages, setup

# Launchpad, Reverb and Acme have builds only here. Everywhere else, Ray takes their place.
LAUNCHPAD = "python_version == '3.10' and sys_platform == 'linux' and platform_machine == 'x86_64'"
NO_LAUNCHPAD = "python_version != '3.10' or sys_platform != 'linux' or platform_machine != 'x86_64'"

LAUNCHPAD_STACK = [
    "dm-acme==0.4.0",
    "dm-launchpad==0.5.0",
    "dm-reverb==0.7.0",
    # Reverb is built against TensorFlow 2.8. Its later patches cap protobuf below what Ray needs.
    "tensorflow-cpu==2.8.0",
    "protobuf==3.20.3",
    "numpy<2",
    "setuptools<81",  # TensorFlow 2.8 brings a `tensorboard` command that imports pkg_resources.
]
# The launcher changes private parts of Ray. Raise the bound once tests/launchers passes on a newer one.
RAY = ["ray>=2.60,<2.62", "cryptography>=42"]  # The second makes the private Ray's TLS key.
# These suites import flax, which does not import with later versions of JAX.
JAX_FOR_FLAX = "jax<0.12.2"
EXTRAS = {
    "atari": ["ale-py>=0.11"],
    "brax": ["brax>=0.12", "mujoco<4", "mujoco-mjx<4", JAX_FOR_FLAX],  # It fails on MuJoCo 4.
    "craftax": ["craftax>=1.6", JAX_FOR_FLAX],
    "dm_control": [
        "dm-control>=1.0.20; python_version > '3.10'",
        # Later ones need a MuJoCo that has no build for it, which pip takes many minutes to find out.
        "dm-control>=1.0.20,<=1.0.50; python_version == '3.10'",
    ],
    "envpool": ["envpool>=0.8.4"],
    "gymnax": ["gymnax>=0.0.9", "six", JAX_FOR_FLAX],  # It imports `six` without saying so.
    "jaxmarl": [
        "jaxmarl>=0.2; python_version > '3.10'",
        "jaxmarl==0.0.7; python_version == '3.10'",  # The last that installs there.
        "six",
        JAX_FOR_FLAX,
    ],
    "jumanji": ["jumanji>=1.1"],
    # Earlier versions of pyarrow could unpickle what a file holds. Minari imports Pillow without saying so.
    "minari": ["minari[arrow,hdf5]>=0.5.3", "pyarrow>=14.0.1", "pillow"],
    "mujoco": ["gymnasium[mujoco]"],
    # Later versions of onnx need a protobuf that Launchpad cannot use.
    "onnx": ["onnx>=1.17", f"onnx<1.18; {LAUNCHPAD}", "onnxruntime>=1.17"],
    "openspiel": ["open-spiel>=1.6"],
    "pgx": ["pgx>=2.5"],
    "playground": ["playground>=0.1", "mujoco<4", "mujoco-mjx<4", JAX_FOR_FLAX],
    "ray": RAY,
    "search": ["optuna>=4"],
    "video": ["imageio-ffmpeg>=0.5"],
    "vizdoom": [
        "vizdoom>=1.3; python_version > '3.10'",
        "vizdoom>=1.3,<1.3.3; python_version == '3.10'",  # Later ones have no wheel for it.
    ],
    "wandb": ["wandb>=0.25"],
}
JAX_SUITES = "gymnax", "jaxmarl", "jumanji", "pgx", "brax", "craftax", "playground"

MAPPED = {"mava_like.systems": "systems", "mava_like.tuned": "launch/tuned"}

setup(
    # systems/ is installed inside the package, so that nothing called `systems` is left on the path.
    packages=[*find_packages(include=["mava_like", "mava_like.*"]), *MAPPED],
    package_dir={"mava_like": "mava_like", **MAPPED},
    package_data={
        "mava_like": ["py.typed", "__init__.pyi"],
        "mava_like.report": ["templates/*"],
        "mava_like.tuned": ["*.flags"],
    },
    install_requires=[
        "absl-py>=2.0",
        "chex>=0.1.87",
        "choix>=0.4",
        "cloudpickle>=3.0",
        "dm-haiku>=0.0.17",
        "dm-tree>=0.1.8",
        "filelock>=3.12",
        "flatbuffers>=23.0",  # For jax.export.
        "greenlet>=3.0",
        "gymnasium>=1.1",
        "jax>=0.6.2",
        "jinja2>=3.1",
        "lazy-loader>=0.4",
        "matplotlib>=3.7",
        "mctx>=0.0.5",
        "ml-dtypes>=0.5",
        "msgspec>=0.18",
        "numpy>=1.26",
        "optax>=0.2.9",
        "packaging>=22",
        "pandas>=2.0",
        "pettingzoo>=1.25",
        "plotly>=6.0",  # For the copy of plotly.js that it carries.
        "psutil>=6.0",
        "rich>=13.0",
        "safetensors>=0.4",
        "scipy>=1.11",
        "tensorboardX>=2.6",
        # The README's example. Later versions drop simple_spread_v3.
        "mpe2>=1.1,<1.2",
        *(f"{requirement}; {LAUNCHPAD}" for requirement in LAUNCHPAD_STACK),
        *(f"{requirement}; {NO_LAUNCHPAD}" for requirement in RAY),
    ],
    extras_require={
        **EXTRAS,
        "dev": [
            *RAY,
            *EXTRAS["minari"],
            *EXTRAS["onnx"],
            *EXTRAS["search"],
            *EXTRAS["video"],
            "dm-env",
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "ruff",
            "selenium",
        ],
        # On Python 3.10, JaxMARL pins a MuJoCo that dm_control cannot use.
        "dev_jax": [*(r for name in JAX_SUITES for r in EXTRAS[name]), "equinox"],
        # Tests that need one of these are skipped without it.
        "dev_optional": [
            *(r for name, extra in EXTRAS.items() if name not in JAX_SUITES for r in extra),
            "box2d",
            "gymnasium-robotics",
            "gymnax>=1.1",
            "pgx",
            "lbforaging",
            "rware",
        ],
    },
)
