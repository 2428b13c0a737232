# The default scheduler runs a solver that is built for x86-64 alone, even on Apple silicon.
scheduler: greedy
