"""The example configs, which a wheel carries inside the package and a checkout at its top."""

from pathlib import Path


def example_configs() -> dict[str, Path]:
    here = Path(__file__).parent
    folder = (
        here / "configs" if (here / "configs").is_dir() else here.parents[1] / "cluster_configs"
    )
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
