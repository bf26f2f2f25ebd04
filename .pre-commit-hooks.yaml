- id: selfcorrect-validate
  name: selfcorrect validate
  description: Run the project's checks in a sandbox.
  entry: selfcorrect validate
  language: python
  pass_filenames: false
  always_run: true
