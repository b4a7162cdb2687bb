"""Runs a user's code so that it reads its inputs as usual and cannot change an existing file.

| Module | Responsibility |
|---|---|
| `scratch` | A copy-on-write mirror of the working directory, which receives writes to relative paths |
| `temporary` | Directories that are deleted even when the process is killed |
| `write_guard` | Intercepts writes by Python code and by `native_writers`, and redirects or blocks each one |
| `landlock` | On Linux, denies every other write, including those of native code and child processes |
| `log_files` | Redirects the text files that were already open for writing |
| `process_state`, `trackers` | Disable side effects that bypass the file system or outlive the call |
| `diagnosis` | Recognizes the error that a blocked write causes, and names its path |
| `runner` | Combines them |
"""
