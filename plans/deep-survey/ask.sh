# Gives its arguments, as one line, to a program that resident.py keeps running.
echo "$*" > /tmp/requests
read -r answer < /tmp/answers
[ "$answer" = ok ]
