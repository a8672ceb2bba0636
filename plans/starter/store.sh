# Saves the colour $1 in the file `settings`.
set -eu

if [ "$STYLE" = careful ]; then
    echo "colour = $1" > settings.new
    sync settings.new               # the content
    mv settings.new settings
    sync .                          # the name
else
    echo "colour = $1" > settings   # this empties the file before it writes
fi
