"""Where jobs run. `dispatch` chooses this process, a `local` pool or a `remote` one."""
