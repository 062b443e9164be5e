"""Linear algebra, special functions, random draws and the parts of a Hamiltonian step."""
