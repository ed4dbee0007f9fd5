"""See java/repositories.bzl."""

def local_java_repository(**_kwargs):
    pass
