site_name: jaxeval
site_description: The evaluation kernel for motion forecasting
hooks: [docs/home_page.py]
exclude_docs: |
  *.py
  __pycache__/
use_directory_urls: false  # so that the built site also opens from the disk
extra_css: [site.css]

theme:
  name: readthedocs
  navigation_depth: 2

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Walkthroughs:
      - walkthrough-eth-ucy.md
      - walkthrough-driving.md
      - walkthrough-pytorch.md
  - Scoring:
      - command-line.md
      - metrics.md
      - protocols.md
      - predictions.md
      - subsets.md
      - off-road.md
      - comparing.md
      - migrating.md
  - Training:
      - training.md
      - losses.md
      - pytorch.md
      - prepared-data.md
      - maps.md
      - models.md
      - driving-model.md
  - Data:
      - pedestrian-data.md
      - driving-data.md
      - waymo.md
      - own-data.md
      - time.md
      - live.md
  - Reference:
      - reference/index.md
      - reference/evaluation.md
      - reference/data.md
      - reference/metrics.md
      - reference/training.md
      - reference/results.md
      - reference/submissions.md
      - reference/extending.md
  - The project:
      - performance.md
      - accelerators.md
      - compiled-code.md
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
