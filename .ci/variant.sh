# For the scripts that test another build. It goes in build/NAME, and leaves the checkout's own alone.
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$checkout"
PYTHON=${PYTHON:-python3}

# build_variant NAME: build as the TIMLPY_* variables say, and make that the timlpy which Python imports.
build_variant() {
    local folder=$checkout/build/$1
    rm -rf "$folder"
    "$PYTHON" setup.py --quiet build --build-lib "$folder"
    export PYTHONPATH=$folder:$checkout/.ci
    cd "$folder"
}

# run_tests NAME... [-- OPTION...]: run tests/test_NAME.py.
run_tests() {
    local arguments=()
    while [ $# -gt 0 ] && [ "$1" != -- ]; do
        arguments+=("$checkout/tests/test_$1.py")
        shift
    done
    "$PYTHON" -m pytest --quiet -p no_skips -p no:cacheprovider "${arguments[@]}" "${@:2}"
}
