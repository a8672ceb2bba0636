# Two files must change together, and many harmless calls come between.
# cause: not-atomic
# setup: echo old > a; echo old > b
# recover: cat a b | uniq
echo new 1<> a # the fault
sync a
for n in 1 2 3 4 5 6 7 8 9 10; do echo $n >> debug.log; done
echo new 1<> b
sync b
