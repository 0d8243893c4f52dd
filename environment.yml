# conda env create -f environment.yml && conda activate tfrecord-workbench && workbench lab
# The packages come through pip, so that every platform gets the versions in constraints.txt.
name: tfrecord-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -c constraints.txt
      - -e .[pretrained,tensorboard,tiff,excel,explore]
