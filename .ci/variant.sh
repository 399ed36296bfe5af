# For the scripts that test another build. It goes in build/NAME, and leaves the checkout's own alone.
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$checkout"
PYTHON=${PYTHON:-python3}
pytest=("$PYTHON" -m pytest)

# Each commit samples other cases, so that none is left out for ever. A copy without git's history goes by the time.
TIMLPY_SAMPLE=${TIMLPY_SAMPLE:-$(git rev-parse --short=8 HEAD 2>/dev/null || date +%s)}
export TIMLPY_SAMPLE
echo "To run the same cases again: TIMLPY_SAMPLE=$TIMLPY_SAMPLE .ci/${0##*/} ${*@Q}"

# build_variant NAME: build as CC and the TIMLPY_* variables say, and make that the timlpy which Python imports.
build_variant() {
    local folder=$checkout/build/$1
    rm -rf "$folder"
    "$PYTHON" setup.py --quiet build --build-lib "$folder"
    export PYTHONPATH=$folder:$checkout/.ci
    cd "$folder"
}

# run_tests NAME... [-- OPTION...]: run each test_NAME.py, from whichever folder of tests/ holds it.
run_tests() {
    local files=() file
    while [ $# -gt 0 ] && [ "$1" != -- ]; do
        file=$(find "$checkout/tests" -name "test_$1.py")
        [ -f "$file" ] || { echo "tests/ should hold one test_$1.py, but holds: ${file:-none}" >&2; return 1; }
        files+=("$file")
        shift
    done
    "${pytest[@]}" --quiet -p no_skips -p sample -p no:cacheprovider "${files[@]}" "${@:2}"
}
