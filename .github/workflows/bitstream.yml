# Builds a bitstream in the openXC7 container. This workflow is linted, but has never run.
name: bitstream
on:
  workflow_dispatch:
    inputs:
      options:
        description: Options for `trinet bitstream`
        default: --node resident
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - run: docker build -f bitstreams/Containerfile -t trinet-openxc7 .
      - name: Build the bitstream
        env:
          OPTIONS: ${{ inputs.options }}
        run: |
          read -ra options <<< "$OPTIONS"
          docker run --rm -v "$PWD/build:/out" trinet-openxc7 "${options[@]}"
      - uses: actions/upload-artifact@v4
        with:
          name: bitstream
          path: |
            build/*.bit
            build/*.json
          if-no-files-found: error
