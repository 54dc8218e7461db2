"""What every other package uses: errors, trits, matrices, the numeric contract, and a task's tally."""
