"""Transfer component analysis, its two quantum forms and the quantum least-squares SVM."""
