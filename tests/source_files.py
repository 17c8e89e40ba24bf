"""Runs source that a test has put together, from a file, so that a trace can read it."""


def names_defined_by(text, file, **given):
    """`given` are the globals that it starts with."""
    file.write_text(text)
    exec(compile(text, str(file), "exec"), given)
    return given
