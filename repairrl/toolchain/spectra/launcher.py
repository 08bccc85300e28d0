"""How Spectra is started: by a launcher, by Java, or in Docker."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from repairrl._support.resources import data_root
from repairrl.errors import ToolError
from repairrl.toolchain.process import find_program

DEFAULT_IMAGE = "repairrl-spectra"
HOW_TO_GET = (
    "Get spectra-cli.jar from https://github.com/SpectraSynthesizer/spectra-cli and set SPECTRA_JAR to its "
    "path, or set SPECTRA_CLI to a program that runs it."
)
JAVA_HINT = "Install Java 23 or later"
BUILD_HINT = "Build the image with: repairrl doctor --build-image"


@dataclass(frozen=True, slots=True)
class Launcher:
    """`cudd` is False where Spectra's native BDD library is known to be absent."""

    kind: Literal["launcher", "java", "docker"]
    program: str
    jar: Path | None = None
    image: str = DEFAULT_IMAGE
    cudd: bool = True

    def __str__(self) -> str:
        if self.kind == "docker":
            return f"{self.jar}, in the Docker image {self.image}"
        return self.program if self.jar is None else f"{self.jar}, by {self.program}"

    def java_hint(self, version: int) -> str:
        """How to have Spectra run on a newer Java."""
        if self.kind == "docker":
            build = ["docker", "build", "--build-arg", f"JAVA={version}", "--tag", self.image]
            return f"Rebuild the image: {shlex.join([*build, str(_image_source())])}"
        return "Install it, and put it first on PATH."

    def seen_as(self, folder: Path) -> str:
        """The scratch folder's path, for Spectra."""
        return "/work" if self.kind == "docker" else str(folder)

    def command(self, folder: Path, arguments: Sequence[str]) -> list[str]:
        if self.jar is None:
            return [self.program, *arguments]
        beside = _library_in(self.jar.parent)
        if self.kind == "java":
            options = [f"-Djava.library.path={self.jar.parent}"] if beside else []
            return [self.program, *options, "-jar", str(self.jar), *arguments]
        mounts = [_mount(folder, "/work"), _mount(self.jar, "/spectra/spectra-cli.jar", "readonly")]
        if self.cudd:
            mounts.append(_mount(self.jar.with_name("libcudd.so"), "/spectra/libcudd.so", "readonly"))
        return [
            *(self.program, "run", "--rm", "--init", "--pull=never", "--network=none", "--name", folder.name),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--user", _user(folder)),
            *(part for mount in mounts for part in ("--mount", mount)),
            self.image,
            *arguments,
        ]

    def stop_command(self, folder: Path) -> list[str]:
        """A container outlives the client that started it."""
        return [self.program, "kill", folder.name] if self.kind == "docker" else []


def _image_source() -> Path:
    return data_root() / "docker" / "spectra"


def _user(folder: Path) -> str:
    """The caller, who must be able to read the results, unless that is root."""
    if os.getuid() != 0:
        return f"{os.getuid()}:{os.getgid()}"
    os.chown(folder, 65534, 65534)
    for file in folder.iterdir():
        os.chown(file, 65534, 65534)
    return "65534:65534"


def _mount(source: Path, target: str, *options: str) -> str:
    # Docker reads this as a row of CSV.
    field = f"source={source}"
    quoted = '"' + field.replace('"', '""') + '"' if {",", '"'} & set(field) else field
    return ",".join(["type=bind", quoted, f"target={target}", *options])


def _library_in(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("libcudd.so", "libcudd.dylib"))


def find_launcher() -> Launcher:
    """Follow SPECTRA_CLI, SPECTRA_JAR and SPECTRA_IMAGE. A `ToolError` says how to get what is missing."""
    if name := os.environ.get("SPECTRA_CLI"):
        if program := find_program(name):
            return Launcher("launcher", program)
        raise ToolError(f"SPECTRA_CLI is '{name}', which is not an executable file. {HOW_TO_GET}")
    if not (name := os.environ.get("SPECTRA_JAR")):
        raise ToolError(f"Spectra is not set up. {HOW_TO_GET}")
    jar = Path(name).expanduser().absolute()
    if not jar.is_file():
        raise ToolError(f"SPECTRA_JAR is '{name}', which is not a file. {HOW_TO_GET}")
    image = os.environ.get("SPECTRA_IMAGE")
    home = os.environ.get("JAVA_HOME")
    java = find_program("java") or (home and find_program(f"{home}/bin/java"))
    if java and not image:
        search = [
            jar.parent,
            *map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))),
        ]
        return Launcher("java", java, jar, cudd=any(map(_library_in, search)))
    if docker := find_program("docker"):
        return Launcher("docker", docker, jar, image or DEFAULT_IMAGE, jar.with_name("libcudd.so").is_file())
    if image:
        raise ToolError("SPECTRA_IMAGE is set, but there is no docker on PATH. Install Docker, or unset it.")
    raise ToolError(f"SPECTRA_JAR needs java or docker on PATH. {JAVA_HINT}, or Docker.")


def build_image() -> str:
    """Build the Java image that runs the user's jar, with Docker's output shown as it comes."""
    import subprocess_tee

    docker = find_program("docker")
    if docker is None:
        raise ToolError("There is no docker on PATH. Install it from https://docs.docker.com/get-docker/.")
    image = os.environ.get("SPECTRA_IMAGE") or DEFAULT_IMAGE
    done = subprocess_tee.run([docker, "build", "--tag", image, str(_image_source())])
    if done.returncode != 0:
        raise ToolError(f"Docker could not build the image {image} (exit code {done.returncode}).")
    return image
