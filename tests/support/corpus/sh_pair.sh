# Two files must change together, so no order of their syncs would do.
# cause: not-atomic
# setup: echo old > a; echo old > b
# recover: cat a b | uniq
echo new 1<> a # the fault
echo new 1<> b
sync b
sync a
