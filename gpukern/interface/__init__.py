"""All that the command line may use of the library, beside the public names of `gpukern` itself.

| module | holds |
|---|---|
| `words` | the choices of arguments, and numbers and units as text. It loads no heavy library |
| `files` | tables of samples in; tables and pictures out |
| `saved` | a saved model, and a table read as its inputs and targets |
| `card_check` | what can run on this machine |
"""
