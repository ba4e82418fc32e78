"""Saves and uploads a checkpoint with its code, so that it loads where this package is not installed."""

import inspect
import os
import re
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError

from .errors import InvalidInputError

# transformers reads these files in preference to, or on top of, the uploaded ones.
_MODEL_FILES = re.compile(
    r"adapter_(config\.json|model\.\w+)|(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
    r"|generation_config\.json|metrics\.json|export\.json|first_stage\.safetensors"
    r"|(student_)?(model\.onnx(\.data)?|openvino_model\.(xml|bin))|student_(stage\.safetensors|tokenizer\.json)"
)
_TOKENIZER_FILES = re.compile(
    r"(special_tokens_map|added_tokens|vocab|tekken)\.json|(vocab|merges)\.txt|chat_template\.jinja"
    r"|(tokenizer|spiece|sentencepiece\.bpe)\.model"
)

REQUIREMENTS = ("torch>=2.6", "transformers>=5.10.4")

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]+) import", re.MULTILINE)
_ENTRY_PREFIXES = ("configuration_", "modeling_", "pipeline_", "tokenization_")
_HEADER_END = "# End of the generated header.\n"
_HEADER = """# The version check runs first, because the imports below fail with unrelated messages on older libraries.
from transformers.utils.versions import require_version

for requirement in {requirements}:
    require_version(requirement, "This checkpoint needs newer libraries. Run: {command}")
if False:  # older releases of transformers copy only the modules that this file names
{imports}
"""


def create_repository(repo_id: str, is_private: bool, token: str | bool | None = None) -> str:
    """Returns the full name. `create_repo` ignores `private` for an existing repository, so that is checked here."""
    api = HfApi(token=token)
    name = api.create_repo(repo_id, private=is_private, exist_ok=True).repo_id
    if api.model_info(name).private == is_private:
        return name
    if is_private:
        raise InvalidInputError(
            f"{name} exists and is public. To publish there, give --public (private=False), or name another repository."
        )
    raise InvalidInputError(
        f"{name} exists and is private. Change its visibility in its settings on the Hub, or omit --public."
    )


def find_stale_files(remote_names: Collection[str], uploaded_names: Collection[str]) -> list[str]:
    patterns = [_TOKENIZER_FILES] if "tokenizer_config.json" in uploaded_names else []
    if any(name == "export.json" or re.fullmatch(r"model[-\w]*\.safetensors", name) for name in uploaded_names):
        patterns.append(_MODEL_FILES)
    return [
        name
        for name in remote_names
        if name not in uploaded_names and any(pattern.fullmatch(name) for pattern in patterns)
    ]


def commit_files(
    repo_id: str,
    files: Mapping[str, Path | bytes],
    commit_message: str,
    token: str | bool | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    **options: Any,
) -> Any:
    """Adds `files` and deletes the previous model's files that would override them, in one commit."""
    api = HfApi(token=token)
    if revision is not None and not revision.startswith("refs/pr"):
        with suppress(*([HfHubHTTPError] if create_pr else [])):  # a pull request needs no write permission
            api.create_branch(repo_id, branch=revision, exist_ok=True)
    remote_names: list[str] = []
    with suppress(RevisionNotFoundError):
        remote_names = api.list_repo_files(repo_id, revision=revision)
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationDelete(name) for name in find_stale_files(remote_names, files)),
        *(CommitOperationAdd(name, content) for name, content in files.items()),
    ]
    return api.create_commit(
        repo_id=repo_id,
        operations=operations,
        commit_message=commit_message,
        revision=revision,
        create_pr=create_pr,
        **options,
    )


def collect_module_sources(entry: Path) -> dict[str, str]:
    """The file and all that it imports, by file name, rewritten as siblings: remote code can import no others."""
    sources: dict[str, str] = {}
    pending = [entry]
    while pending:
        path = pending.pop()
        if path.name in sources:
            continue
        source = path.read_text(encoding="utf-8")
        if path.name.startswith(_ENTRY_PREFIXES):
            source = source.rpartition(_HEADER_END)[2]
        for dots, module in _RELATIVE_IMPORT.findall(source):
            pending.append(path.parents[len(dots) - 1].joinpath(*module.split(".")).with_suffix(".py"))
        sources[path.name] = _RELATIVE_IMPORT.sub(lambda match: f"from .{match[2].split('.')[-1]} import", source)
    return sources


def _format_header(entry_name: str, sources: Mapping[str, str]) -> str:
    names = [entry_name]
    for name in names:  # it grows to all the transitive imports
        names += {f"{module}.py" for _, module in _RELATIVE_IMPORT.findall(sources[name])} - set(names)
    imports = "\n".join(f"    from .{Path(name).stem} import __name__" for name in sorted(names[1:]))
    command = shlex.join(["pip", "install", "--upgrade", *REQUIREMENTS])
    return _HEADER.format(requirements=REQUIREMENTS, command=command, imports=imports) + _HEADER_END


def format_class_reference(cls: type) -> str:
    """How `auto_map` and `custom_pipelines` name a class of the copied code."""
    return f"{cls.__module__.split('.')[-1]}.{cls.__name__}"


class RemoteCodeMixin:
    """Replaces transformers' copying of custom code, which cannot follow imports across packages."""

    @classmethod
    def register_for_auto_class(cls, auto_class: object = None) -> None:
        """Does nothing: a registered class would have the stock copying run as well."""

    @classmethod
    def get_remote_code_class(cls) -> type:
        """This class or, for a user's subclass, its nearest ancestor in this package."""
        package = __name__.split(".")[0]
        return next(ancestor for ancestor in cls.__mro__ if ancestor.__module__.split(".")[0] == package)

    def _collect_sources(self) -> dict[str, str]:
        return collect_module_sources(Path(inspect.getfile(self.get_remote_code_class())))

    def _save_code(self, directory: str | os.PathLike[str]) -> None:
        Path(directory).mkdir(parents=True, exist_ok=True)
        sources = self._collect_sources()
        # A directory's other entry modules import the ones that are replaced here, so they are replaced too.
        for path in Path(__file__).parents[1].glob("*/*.py") if __name__.startswith("sentiheads.") else ():
            if path.name.startswith(_ENTRY_PREFIXES) and Path(directory, path.name).exists():
                sources |= collect_module_sources(path)
        for name, source in sources.items():
            header = _format_header(name, sources) if name.startswith(_ENTRY_PREFIXES) else ""
            Path(directory, name).write_text(header + source, encoding="utf-8")

    def _get_files_timestamps(self, working_dir: str | os.PathLike[str]) -> dict[str, float]:
        # `save_pretrained(push_to_hub=True)` skips the files listed here, and our code is already in the directory.
        code_files = self._collect_sources()
        return {path.name: path.stat().st_mtime for path in Path(working_dir).iterdir() if path.name not in code_files}

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        if options.get("private"):
            create_repository(repo_id, is_private=True, token=options.get("token"))
        return super().push_to_hub(repo_id, **options)  # type: ignore[misc]

    def _upload_modified_files(
        self,
        working_dir: str | os.PathLike[str],
        repo_id: str,
        files_timestamps: dict[str, float],
        *args: Any,
        **options: Any,
    ) -> Any:
        files = {
            path.name: path
            for path in Path(working_dir).iterdir()
            if path.is_file() and path.stat().st_mtime > files_timestamps.get(path.name, -1)
        }
        message = options.pop("commit_message", None) or f"Upload {type(self).__name__}"
        return commit_files(repo_id, files, message, *args, **options)
