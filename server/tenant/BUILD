load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:server_users"])

cc_library(
    name = "engine",
    hdrs = [
        "engine.h",
        "event_loop.h",
        "host_array.h",
    ],
    deps = [
        "//core/coherence:piece_state",
        "//server/compile:code",
        "//server/keeper",
    ],
)
