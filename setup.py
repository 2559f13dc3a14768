"""Packaging. Nothing compiles; the configs are put where OpenMMLab's tools look for them."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from setuptools import find_namespace_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
README = ROOT / "README.md"
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "oacbm_mm/__init__.py").read_text())[0]


class BuildWithConfigs(build_py):
    """Adds `oacbm_mm/.mim/`: copies in a wheel, and links in an editable install."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            self.link_for_mim()
        else:
            self.copy_for_mim()

    def copy_for_mim(self) -> None:
        mim = Path(self.build_lib, "oacbm_mm", ".mim")
        shutil.rmtree(mim, ignore_errors=True)
        for folder in ("configs", "tools"):
            shutil.copytree(
                ROOT / folder, mim / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(ROOT / "model-index.yml", mim)

    def link_for_mim(self) -> None:
        mim = ROOT.resolve() / "oacbm_mm" / ".mim"
        mim.mkdir(exist_ok=True)
        for name in ("configs", "tools", "model-index.yml"):
            with suppress(OSError):  # It exists, or Windows allows no links. Only mim needs them.
                (mim / name).symlink_to(Path("..", "..", name), (ROOT / name).is_dir())
        # mim imports nothing: it joins site-packages and the first line of top_level.txt. An
        # editable install has no folder there, so that line is the whole path.
        wheel = Path(self.get_finalized_command("install").install_lib)
        for names in wheel.glob("*.dist-info/top_level.txt"):
            names.write_text(f"{mim}\noacbm_mm\n", encoding="utf-8")


setup(
    name="oacbm-mm",
    version=VERSION,
    description="Object-Aware Concept Bottleneck Models for MMSegmentation and MMPretrain",
    long_description=README.read_text(encoding="utf-8") if README.exists() else "",
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0 AND LicenseRef-OACBM-NonCommercial",
    license_files=["LICENSE", "LICENSES/*.txt", "NOTICE"],
    python_requires=">=3.10",
    packages=find_namespace_packages(include=["oacbm_mm", "oacbm_mm.*"], exclude=["*__pycache__"]),
    package_data={"": ["*"]},
    exclude_package_data={"": ["*.pyc"]},
    cmdclass={"build_py": BuildWithConfigs},
    entry_points={"console_scripts": ["oacbm = oacbm_mm.cli.main:main"]},
    install_requires=[
        "mmengine>=0.10.7,<0.12",
        "mmcv-lite>=2.1,<2.2",
        "mmsegmentation==1.2.2",
        "mmpretrain==1.2.0",
        "ftfy",
        "regex",  # mmseg imports this without declaring it
        "setuptools; python_version >= '3.12'",  # MMEngine imports its distutils
        "torch>=2.6",
        "torchvision",
        "transformers>=5.6,<6",
        "open_clip_torch>=4.3,<5",
        "numpy>=2",
        "contourpy",
        "einops",
        "fastapi",
        "filelock>=3.25",
        "huggingface_hub",
        "jinja2",
        "joblib",
        "matplotlib",
        "onnx",
        "onnxruntime",
        "onnxscript",
        "openai",
        "pillow>=11.3",
        "pillow-heif>=1.6",
        "psutil",
        "pycocotools",
        "pydantic>=2",
        "pyyaml",
        "rich",
        "safetensors",
        "scikit-learn",
        "scipy",
        "semhash>=0.5",
        "uvicorn",
        "wrapt>=1.16",
    ],
    extras_require={
        "fast": ["openvino>=2025"],
        "dev": [
            "build",
            "httpx",
            "hypothesis",
            "mypy",
            "openvino>=2025",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=77",
            "tokenizers",
            "types-psutil",
            "types-PyYAML",
        ],
    },
)
