#!/bin/sh
# The command-line twin of recipe.py. Usage: recipe.sh OUTPUT.timl [EPOCHS [DATA]]
set -eu
output=${1:?name the .timl file to write} epochs=${2:-6} data=${3:-fashion-mnist}

python "$(dirname "$0")/recipe.py" "$output" --untrained
python -m timlpy train "$output" "$data" --output "$output" --epochs "$epochs" --batch 128 \
    --optimizer sgd --nesterov --weight-decay 5e-4 --decay weights --clip-norm 5 \
    --lr 0.1 --schedule cosine --warmup 1 \
    --label-smoothing 0.1 --holdout 0.03 --patience 5
python -m timlpy evaluate "$output" "$data"
