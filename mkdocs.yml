site_name: econbayes
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
nav:
  - index.md
  - Guides: [economists.md, panels.md, study.md, conjoint.md, maxdiff.md, inertia.md, large-panels.md, course.md, bayesm.md]
  - Models: [models.md, choice-models.md, mixed-logits.md, regressions.md, discrete.md, mixtures.md, toolkit.md, priors.md]
  - Data and fits: [data.md, designs.md, surveys.md, fitting.md, saved-fits.md, command-line.md]
  - Results: [estimates.md, effects.md, markets.md, plots.md, reports.md]
  - The project: [calibration.md, performance.md, architecture.md, reference.md]
