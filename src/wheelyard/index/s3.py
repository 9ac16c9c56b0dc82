"""An index on S3, or on any service with its API and its conditional writes."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from wheelyard.errors import InputError
from wheelyard.index.stores import NewFile, sha256_of
from wheelyard.parallel import map_all
from wheelyard.support.simple import JSON_PAGE

try:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    raise InputError("an index on S3 needs boto3", "Install wheelyard with its `s3` extra.") from None

_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".json": "application/json",
    ".metadata": "text/plain; charset=utf-8",
}
_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
_ABSENT = ("NoSuchKey", "404")
_MOST_IN_ONE_DELETE = 1000
_PART = 64 << 20


def _headers(key: str) -> dict[str, str]:
    suffix = ".html" if key.endswith("/") else posixpath.splitext(key)[1]
    is_page = suffix in (".html", ".json")
    content_type = JSON_PAGE if key.endswith("/index.json") else _CONTENT_TYPES.get(suffix)
    return {
        "ContentType": content_type or "application/octet-stream",
        "CacheControl": "no-cache" if is_page else "public, max-age=31536000, immutable",
    }


class S3Store:
    """Credentials, region and endpoint come from boto3's usual variables and files."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.folder: Path | None = None
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        with self._errors():
            self._client = boto3.client("s3")

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def read(self, key: str, most: int = -1) -> tuple[bytes, str] | None:
        span = {"Range": f"bytes=0-{most - 1}"} if most > 0 else {}
        # An empty object, like the marker of a folder, has no range.
        found = self._call("get_object", key, (*_ABSENT, "InvalidRange"), **span)
        if span and not found and key.endswith("/"):
            return self.read(key)
        return (found["Body"].read(), found["ETag"]) if found else None

    def write(self, key: str, data: bytes, revision: str | None) -> bool:
        condition = {"IfMatch": revision} if revision else {"IfNoneMatch": "*"}
        return bool(self._call("put_object", key, _LOST_THE_RACE, Body=data, **condition, **_headers(key)))

    def names_of_page(self, key: str) -> tuple[str, ...]:
        # Installers ask for `project/`, which only a bucket's website endpoint maps to index.html.
        return (key, key.removesuffix("index.html")) if key.endswith("/index.html") else (key,)

    def take_files(self, files: list[NewFile]) -> list[str]:
        return map_all(lambda file: self._add_file(file.key, Path(file.source), file.sha256), files)

    def _add_file(self, key: str, source: Path, sha256: str) -> str:
        def parts(upload: str) -> Iterator[str]:
            with source.open("rb") as file:
                for number, data in enumerate(iter(lambda: file.read(_PART), b""), 1):
                    yield self._call("upload_part", key, UploadId=upload, PartNumber=number, Body=data)["ETag"]

        if existing := self._hash_at(key):
            return existing
        if source.stat().st_size > _PART:
            self._assemble(key, sha256, parts)
        else:
            extra = {"Metadata": {"sha256": sha256}, "IfNoneMatch": "*", **_headers(key)}
            self._call("put_object", key, _LOST_THE_RACE, Body=source.read_bytes(), **extra)
        return self._hash_at(key) or ""

    def copy(self, key: str, new_key: str, sha256: str) -> str:
        size, origin = (
            self._call("head_object", key)["ContentLength"],
            {"Bucket": self._bucket, "Key": self._prefix + key},
        )

        def parts(upload: str) -> Iterator[str]:
            for number, start in enumerate(range(0, size, _PART), 1):
                span = {"CopySourceRange": f"bytes={start}-{min(size, start + _PART) - 1}"} if size > _PART else {}
                copied = self._call(
                    "upload_part_copy", new_key, UploadId=upload, PartNumber=number, CopySource=origin, **span
                )
                yield copied["CopyPartResult"]["ETag"]

        if not self._hash_at(new_key):
            self._assemble(new_key, sha256, parts)
        return self._hash_at(new_key) or ""

    def alias(self, key: str, other_key: str, sha256: str) -> None:
        if self._hash_at(other_key) != sha256:
            extra = _headers(key) | {
                "CacheControl": "no-cache",
                "Metadata": {"sha256": sha256},
                "MetadataDirective": "REPLACE",
            }
            with self._errors():
                self._client.copy(
                    {"Bucket": self._bucket, "Key": self._prefix + key}, self._bucket, self._prefix + other_key, extra
                )

    def _assemble(self, key: str, sha256: str, parts: Callable[[str], Iterator[str]]) -> None:
        """boto3's own transfers cannot refuse to overwrite."""
        upload = self._call("create_multipart_upload", key, Metadata={"sha256": sha256}, **_headers(key))["UploadId"]
        completed = None
        try:
            listed = {"Parts": [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(parts(upload), 1)]}
            completed = self._call(
                "complete_multipart_upload",
                key,
                _LOST_THE_RACE,
                UploadId=upload,
                MultipartUpload=listed,
                IfNoneMatch="*",
            )
        finally:
            if not completed:
                self._call("abort_multipart_upload", key, ("NoSuchUpload",), UploadId=upload)

    def _hash_at(self, key: str) -> str | None:
        found = self._call("head_object", key, _ABSENT)
        if found and "sha256" in found["Metadata"]:
            return str(found["Metadata"]["sha256"])
        return sha256_of(file) if found and (file := self.open(key)) else None

    def open(self, key: str) -> BinaryIO | None:
        found = self._call("get_object", key, _ABSENT)
        body: BinaryIO | None = found["Body"] if found else None
        return body

    def keys(self, prefix: str) -> Iterator[str]:
        with self._errors():
            for page in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + prefix
            ):
                for item in page.get("Contents", ()):
                    yield item["Key"].removeprefix(self._prefix)

    def changed_at(self, key: str) -> float:
        return float(self._call("head_object", key)["LastModified"].timestamp())

    def delete(self, *keys: str) -> None:
        for start in range(0, len(keys), _MOST_IN_ONE_DELETE):
            objects = [{"Key": self._prefix + key} for key in keys[start : start + _MOST_IN_ONE_DELETE]]
            with self._errors():
                answer = self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": objects, "Quiet": True})
            for error in answer.get("Errors", ()):
                raise InputError(f"{self._url}: {error['Key']} cannot be deleted: {error['Message']}")

    def _call(self, operation: str, key: str, expected: tuple[str, ...] = (), /, **arguments: Any) -> Any:
        """None if it fails with an expected code."""
        with self._errors():
            try:
                return getattr(self._client, operation)(Bucket=self._bucket, Key=self._prefix + key, **arguments)
            except ClientError as error:
                if error.response["Error"]["Code"] in expected:
                    return None
                raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise InputError(
                f"{self._url}: {error}", "Check the bucket's name, the credentials and AWS_ENDPOINT_URL."
            ) from None
