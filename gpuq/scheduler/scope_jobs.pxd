# Compiled as it stands, with no declarations.
