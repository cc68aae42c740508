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
            show_if_no_docstring: true
            show_bases: false
            filters:  # what is public only to the package's other modules
              - "!^_"
              - "!^(outline|stored_arrays|tallies|moves|write|samples|parsed|rankable|score_name|score_kinds|chosen_metric)$"
              - "!^(size_class|pick_at|ramp_or|per_row|fading|cliffs_scatter|leaves|present_counts|NO_PROBABILITIES|T)$"
