"""A Griffe extension that makes the API page's signatures readable without the source."""

import griffe


class ShowConstantDefaults(griffe.Extension):
    """Replaces a default that names a module constant with the constant's value."""

    def on_function(self, *, func: griffe.Function, **_) -> None:
        for parameter in func.parameters:
            if isinstance(parameter.default, griffe.ExprName):
                constant = func.module.members.get(parameter.default.name)
                if constant is not None and constant.name.isupper():
                    parameter.default = constant.value
