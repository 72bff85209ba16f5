# reviewgraph migrate remove-six.yml
task: Remove the dependency on six
instructions: |
  Replace every use of six with plain Python 3, and drop six from the package's requirements.
  Where code branches on PY2, keep the Python 3 branch.
notes: |
  Keep every public name. Add no compatibility module in the place of six.
paths: ["*.py"]
contains: \bsix\b
shared: [setup.cfg]
codemods:
  - pyupgrade --py3-plus --keep-percent-format {paths}
done: >-
  ! grep -nE '^\s*(import|from) six\b' {paths}
final_check: "! grep -nw six setup.cfg"
checklist:
  - An exception that was raised with six.raise_from keeps its cause.
