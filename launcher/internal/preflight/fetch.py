"""Fetches what vLLM would take from one repository, with the runtime's own hub library.

It reads a part (see fetch.go) on standard input, and writes a report on each line of standard output.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NoReturn

# By --load-format, the patterns that vLLM tries in turn.
FORMATS = {
    "auto": ["consolidated*.safetensors", "*.safetensors", "*.bin", "*.pt"],
    "hf": ["*.safetensors", "*.bin", "*.pt"],
    "mistral": ["consolidated*.safetensors"],
    "pt": ["*.pt"],
    "npcache": ["*.bin"],
}
INDEX = "model.safetensors.index.json"

# vLLM fetches every file that is none of these, for the tokenizer and the processors.
BULK = re.compile(
    r"\.(safetensors|bin|pth?|ckpt|gguf|h5|msgpack|onnx(_data)?"
    r"|png|jpe?g|gif|webp|mp[34]|wav|flac|parquet|arrow|ipynb|zip|tar.*)$"
)

FAILURES = {
    "GatedRepoError": "gated",
    "RepositoryNotFoundError": "no model",
    "RevisionNotFoundError": "no revision",
}


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def fail(kind: str, **fields: object) -> NoReturn:
    try:
        report(failure=kind, **fields)
    finally:
        abandon()


def abandon(*_: object) -> NoReturn:
    """Ends without waiting for the downloads, and removes their files, which nothing would resume."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if (path := os.readlink(descriptor)).endswith(".incomplete"):
                os.unlink(path)
    os._exit(1)


def classify(error: BaseException | None) -> str:
    """Names the kind of an error, or of what caused it. Releases differ in what they wrap and export."""
    if error is None:
        return "other"
    names = [kind.__name__ for kind in type(error).__mro__]
    status = getattr(getattr(error, "response", None), "status_code", 0)
    for name in names:
        if name in FAILURES:
            return FAILURES[name]
    if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT) or "No space left on device" in str(error):
        return "full"
    if status in (401, 403, 404):
        return "refused"
    if status == 429 or status >= 500 or {"TransportError", "ConnectionError", "Timeout"} & set(names):
        return "unreachable"
    return classify(error.__cause__)


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


class Fetch:
    def __init__(self, hub: Any, part: dict[str, Any]) -> None:
        self.hub, self.part, self.source = hub, part, part["source"]
        self.revision = part["revision"] or None
        self.commit = hub.model_info(self.source, revision=self.revision, timeout=30).sha
        tree = hub.list_repo_tree(self.source, revision=self.commit, recursive=True)
        self.sizes: dict[str, int] = {entry.path: entry.size or 0 for entry in tree if hasattr(entry, "size")}

    def weights(self) -> list[str]:
        ignored = self.part["ignored"] or ["original/**/*"]
        names = [name for name in self.sizes if not any(fnmatch(name, pattern) for pattern in ignored)]
        for pattern in FORMATS.get(self.part["format"] or "auto", ["*.safetensors"]):
            if pattern == "*.safetensors" and INDEX in self.sizes:
                index = Path(self.hub.hf_hub_download(self.source, INDEX, revision=self.commit))
                if shards := set(json.loads(index.read_bytes())["weight_map"].values()) & set(names):
                    return [INDEX, *shards]
            found = [name for name in names if fnmatch(name, pattern)]
            if any("/" not in name for name in found):
                return found
        fail("no weights", detail="it has " + ", ".join(sorted(self.sizes))[:300])

    def run(self) -> None:
        cache = Path(self.hub.constants.HF_HUB_CACHE)
        # The weights come last, so that a cache which has them has everything.
        batches = [(cache, [name for name in self.sizes if not BULK.search(name)])]
        if self.part["weights"]:
            batches.append((Path(self.part["download_dir"] or cache), self.weights()))
        missing = {
            path: self.sizes[name]
            for root, names in batches
            for name in names
            if not (path := self.folder(root) / "snapshots" / self.commit / name).exists()
        }
        total = sum(missing.values())
        for root, _ in batches:
            needed = sum(size for path, size in missing.items() if root in path.parents)
            if needed:
                root.mkdir(parents=True, exist_ok=True)
                if needed > (free := shutil.disk_usage(root).free):
                    fail("no room", total=needed, folder=str(root), free=free)

        def partial() -> set[Path]:
            return {path for root, _ in batches for path in self.folder(root).glob("blobs/*.incomplete")}

        stale = {path: size_of(path) for path in partial()}
        download, shown = ThreadPoolExecutor().submit(self.download, batches), -1
        while wait([download], timeout=0.5).not_done:
            done = sum(map(size_of, missing)) + sum(size_of(path) - stale.get(path, 0) for path in partial())
            if shown != done and 0 <= done < total:
                report(done=(shown := done), total=total)
        download.result()
        report(done=total, total=total, detail=self.commit)

    def folder(self, root: Path) -> Path:
        return root / f"models--{self.source.replace('/', '--')}"

    def download(self, batches: list[tuple[Path, list[str]]]) -> None:
        for root, names in batches:
            # Asking by the branch's name, and not the commit's, makes the cache remember where the branch is.
            literal = [re.sub(r"([*?[])", r"[\1]", name) for name in names]
            folder = self.hub.snapshot_download(self.source, revision=self.revision, cache_dir=root, allow_patterns=literal)
            if not all(Path(folder, name).exists() for name in names):  # it settles for an old folder when the hub is lost
                raise ConnectionError("the hub stopped answering during the download")
        # Offline, vLLM asks for every *.safetensors, and the library refuses if its saved listing has one that was left out.
        if self.part["weights"]:
            with contextlib.suppress(OSError):
                (self.folder(batches[-1][0]) / "trees" / f"{self.commit}.json").unlink()


def main() -> None:
    signal.signal(signal.SIGTERM, abandon)
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    try:
        import huggingface_hub
    except ImportError:
        fail("unable", detail="the runtime's Python has no huggingface_hub")
    try:
        Fetch(huggingface_hub, json.load(sys.stdin)).run()
    except Exception as error:  # noqa: BLE001 - whatever it is, the operator is told
        # A download's address carries its signature.
        said = re.sub(r"(https?://\S+?)\?\S+", r"\1", " ".join(str(error).split()))
        fail(classify(error), detail=f"{type(error).__name__}: {said}"[:4000])


if __name__ == "__main__":
    main()
