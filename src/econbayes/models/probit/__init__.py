"""The multivariate and multinomial probits."""
