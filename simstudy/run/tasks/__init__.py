"""What is computed: the missing `work` waits in a `backlog`, which cuts off each `task`."""
