name: qklab
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - -c constraints.txt
      - -e .[dev]
