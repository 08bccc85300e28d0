"""Why a game is won or lost: cores, counter-strategies and vacuity."""
