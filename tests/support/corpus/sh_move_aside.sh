# It swaps two directories with two renames.
# cause: not-atomic
# schedule: commit
# setup: mkdir current; echo old > current/value
# recover: cat current/value || echo missing
mkdir next
echo new > next/value
sync next/value next .
mv current previous # the fault
mv next current
sync .
