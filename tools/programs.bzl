"""Gathers programs from several packages."""

def _program_directory_impl(ctx):
    links = []
    for program in ctx.attr.programs:
        executable = program[DefaultInfo].files_to_run.executable
        link = ctx.actions.declare_file(ctx.label.name + "/" + executable.basename)
        ctx.actions.symlink(output = link, target_file = executable, is_executable = True)
        links.append(link)
    return DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))

program_directory = rule(
    doc = "A directory, named as the target, with a link to each program.",
    implementation = _program_directory_impl,
    attrs = {"programs": attr.label_list()},
)
