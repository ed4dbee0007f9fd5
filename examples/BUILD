filegroup(
    name = "examples",
    srcs = glob(
        ["**"],
        exclude = ["BUILD"],
    ),
    visibility = ["//:tests"],
)
