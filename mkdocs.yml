site_name: rljax
site_dir: build/site
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - Sweeping: [sweeps.md, results.md, studies.md, long-sweeps.md, clusters.md]
  - Parts: [worlds.md, agents.md, deep.md, lecture.md, extending.md, kernels.md]
  - api.md
  - speed.md
  - contributing.md
validation:
  omitted_files: warn
  links:
    anchors: warn
    not_found: info  # some lead to examples/; tests/test_docs.py checks them all
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            members_order: source
            heading_level: 3
